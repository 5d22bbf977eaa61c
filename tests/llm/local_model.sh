#!/usr/bin/env bash
# Runs the tests marked local_llm against SmolLM2-360M, served by Ollama on loopback. Arguments go to pytest.
# Needs micromamba and curl. The first run downloads about 2 GB into LOCAL_LLM_HOME; later runs reuse it.
set -euo pipefail
cd "$(dirname "$0")/../.."

python="${PYTHON:-python3}"
home="${LOCAL_LLM_HOME:-${TMPDIR:-/tmp}/agentloop-llm}"
export OLLAMA_HOST="127.0.0.1:${LOCAL_LLM_PORT:-11534}" OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=8192
mkdir -p "$home/home"

if [ ! -x "$home/env/bin/ollama" ]; then
    micromamba create --yes --quiet --prefix "$home/env" --channel conda-forge 'ollama=*=cpu*'
fi
if [ ! -f "$home/weights/model.safetensors" ]; then
    "$python" -m venv "$home/venv"
    "$home/venv/bin/pip" install --quiet huggingface_hub
    "$home/venv/bin/hf" download HuggingFaceTB/SmolLM2-360M-Instruct --local-dir "$home/weights" \
        {config,generation_config,special_tokens_map,tokenizer,tokenizer_config}.json model.safetensors
fi

HOME="$home/home" "$home/env/bin/ollama" serve >"$home/server.log" 2>&1 &
server=$!
trap 'kill "$server"; wait "$server" || true' EXIT
curl --fail --silent --retry 20 --retry-delay 1 --retry-connrefused "http://$OLLAMA_HOST/api/version" >/dev/null
# If the port was taken, the answer came from someone else's server.
kill -0 "$server"

create_model() {
    # On busy cores, a second thread makes a call ten times slower.
    printf 'FROM %s\nPARAMETER num_thread 1\nPARAMETER num_ctx %s\n' "$2" "$3" >"$home/Modelfile"
    HOME="$home/home" "$home/env/bin/ollama" create "$1" --file "$home/Modelfile" 2>>"$home/server.log"
}
create_model smol ./weights 8192
create_model smol-short smol 512

LOCAL_LLM_URL="http://$OLLAMA_HOST/v1" "$python" -m pytest -m local_llm tests/llm/test_local_model.py "$@"
