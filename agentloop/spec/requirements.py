"""What a network leaves no choice about. Blind draws would hardly ever meet all of it at once."""

from collections.abc import Mapping

from agentloop.spec.algorithm import Network

_OF_PRODUCTS = {
    "features": "spectral",
    "enrichment": "none",
    "output_transform": "linear",
    "subdomains": "none",
}
_OF_A_TENSOR = {
    "stages": "one",
    "stages.0.optimizer": "newton_krylov",
    "sampling": "graded",
    "weighting": "fixed",
    "constraints.initial": "soft",
    "constraints.boundary": "soft",
}


def required_by(network: Network) -> Mapping[str, str]:
    """By path. Named numbers that are listed stay at their defaults."""
    if not network.is_product:
        return {}
    return _OF_PRODUCTS | (_OF_A_TENSOR if network.is_linear else {})
