"""Loops over vectors. LLVM compiles one for this processor in milliseconds, so nothing is kept on disk."""

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

Kernel = Callable[[int], None]
"""Takes the address of its arguments, which are 64-bit integers."""
_WORD, _INT, _POINTER = ir.IntType(64), ir.IntType(32), ir.PointerType()


@dataclass(frozen=True)
class Registers:
    size: int
    """In bytes."""
    count: int


@cache
def registers() -> Registers:
    features = llvm.get_host_cpu_features()
    if features.get("avx512f"):
        return Registers(64, 32)
    return Registers(32, 16) if features.get("avx") else Registers(16, 16)


@cache
def _compiler() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


@dataclass(frozen=True, eq=False)
class Value:
    """An integer, or a vector of integers or of reals. Arithmetic on it writes instructions."""

    code: "Assembly"
    raw: Any

    def _like(self, other: "Value | float") -> Any:
        if isinstance(other, Value):
            return other.raw
        kind = self.raw.type
        return ir.Constant(kind, [other] * kind.count if isinstance(kind, ir.VectorType) else other)

    @property
    def _is_real(self) -> bool:
        return bool(self.raw.type == self.code.vector)

    def _apply(self, name: str, other: "Value | float") -> "Value":
        if self._is_real:
            made = getattr(self.code.builder, f"f{name}")(self.raw, self._like(other), flags=["contract"])
        else:
            made = getattr(self.code.builder, name)(self.raw, self._like(other))
        return Value(self.code, made)

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def __truediv__(self, other: "Value") -> "Value":
        return self._apply("div", other)

    def __lshift__(self, other: int) -> "Value":
        return self._apply("shl", other)

    def __xor__(self, other: "Value") -> "Value":
        return self._apply("xor", other)

    def is_(self, relation: str, other: "Value | float") -> "Value":
        compare = self.code.builder.fcmp_ordered if self._is_real else self.code.builder.icmp_signed
        return Value(self.code, compare(relation, self.raw, self._like(other)))

    def unless(self, condition: "Value", other: "Value | float") -> "Value":
        return Value(self.code, self.code.builder.select(condition.raw, self._like(other), self.raw))

    def limited(self, relation: str, bound: "Value | float") -> "Value":
        """The bound, where that relation to it holds. NaN stays NaN."""
        return self.unless(self.is_(relation, bound), bound)

    def recast(self) -> "Value":
        """The bits of reals as integers, or the reverse."""
        kind = ir.VectorType(ir.IntType(8 * self.code.itemsize), self.code.lanes)
        return Value(
            self.code, self.code.builder.bitcast(self.raw, kind if self._is_real else self.code.vector)
        )


@dataclass
class Loop:
    index: Value
    carried: list[Value]
    """The body replaces these with their next values."""


_names = (f"kernel{number}" for number in itertools.count())


class Assembly:
    """One kernel in the making. Addresses and strides are integers, in bytes."""

    def __init__(self, itemsize: int, register_size: int) -> None:
        self.itemsize, self.lanes = itemsize, register_size // itemsize
        self._real = ir.FloatType() if itemsize == 4 else ir.DoubleType()
        self.vector = ir.VectorType(self._real, self.lanes)
        self._suffix = f"v{self.lanes}f{8 * itemsize}"
        self._module = ir.Module()
        self._function = ir.Function(self._module, ir.FunctionType(ir.VoidType(), [_WORD]), next(_names))
        self.builder = ir.IRBuilder(self._function.append_basic_block())

    def finish(self) -> Kernel:
        self.builder.ret_void()
        _compiler().add_module(llvm.parse_assembly(str(self._module)))
        _compiler().finalize_object()
        return ctypes.CFUNCTYPE(None, ctypes.c_int64)(_compiler().get_function_address(self._function.name))

    def arguments(self) -> Iterator[Value]:
        for position in itertools.count():
            yield self._read(Value(self, self._function.args[0]) + 8 * position, _WORD)

    def constant(self, number: float) -> Value:
        return Value(self, ir.Constant(self.vector, [float(number)] * self.lanes))

    def _call(self, name: str, result: Any, *arguments: Any) -> Value:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = self._module.globals.get(name) or ir.Function(self._module, signature, name)
        return Value(self, self.builder.call(function, arguments))

    def square_root(self, x: Value) -> Value:
        return self._call(f"llvm.sqrt.{self._suffix}", self.vector, x.raw)

    def by_lane(self, name: str, x: Value) -> Value:
        """A function of the C library."""
        result = x.raw
        for lane in map(_INT, range(self.lanes)):
            one = self._call(
                name + "f" * (self.itemsize == 4), self._real, self.builder.extract_element(x.raw, lane)
            )
            result = self.builder.insert_element(result, one.raw, lane)
        return Value(self, result)

    def _pointer(self, address: Value) -> Any:
        return self.builder.inttoptr(address.raw, _POINTER)

    def _read(self, address: Value, kind: Any) -> Value:
        return Value(self, self.builder.load(self._pointer(address), align=self.itemsize, typ=kind))

    def _spread(self, one: Value) -> Value:
        empty = ir.Constant(ir.VectorType(one.raw.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, one.raw, _INT(0))
        zeros = ir.Constant(ir.VectorType(_INT, self.lanes), None)
        return Value(self, self.builder.shuffle_vector(first, empty, zeros))

    def _lane_numbers(self) -> Value:
        return Value(self, ir.Constant(ir.VectorType(_WORD, self.lanes), np.arange(self.lanes).tolist()))

    def first_lanes(self, count: Value) -> Value:
        """A mask."""
        return self._lane_numbers().is_("<", self._spread(count))

    def broadcast(self, address: Value) -> Value:
        return self._spread(self._read(address, self._real))

    def load(self, address: Value, mask: Value | None = None) -> Value:
        """Lanes outside the mask are zero, and their memory is not touched."""
        if mask is None:
            return self._read(address, self.vector)
        name, zero = f"llvm.masked.load.{self._suffix}.p0", self.constant(0).raw
        return self._call(name, self.vector, self._pointer(address), _INT(self.itemsize), mask.raw, zero)

    def gather(self, address: Value, stride: Value, mask: Value) -> Value:
        addresses = self._spread(address) + self._lane_numbers() * self._spread(stride)
        pointers = self.builder.inttoptr(addresses.raw, ir.VectorType(_POINTER, self.lanes))
        name = f"llvm.masked.gather.{self._suffix}.v{self.lanes}p0"
        return self._call(name, self.vector, pointers, _INT(self.itemsize), mask.raw, self.constant(0).raw)

    def prefetch(self, address: Value) -> None:
        """A hint, which is harmless at any address."""
        self._call("llvm.prefetch.p0", ir.VoidType(), self._pointer(address), _INT(0), _INT(3), _INT(1))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.builder.store(value.raw, self._pointer(address), align=self.itemsize)
        else:
            name = f"llvm.masked.store.{self._suffix}.p0"
            self._call(name, ir.VoidType(), value.raw, self._pointer(address), _INT(self.itemsize), mask.raw)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def loop(self, stop: Value, step: int = 1, carried: Sequence[Value] = ()) -> Iterator[Loop]:
        """Over range(0, stop, step), which must not be empty."""
        builder = self.builder
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        firsts = [_WORD(0), *(value.raw for value in carried)]
        index, *others = variables = [Value(self, builder.phi(first.type)) for first in firsts]
        yield (state := Loop(index, others))
        following = index + step
        for variable, first, then in zip(variables, firsts, [following, *state.carried], strict=True):
            variable.raw.add_incoming(first, before)
            variable.raw.add_incoming(then.raw, builder.block)
        after = builder.append_basic_block()
        builder.cbranch(following.is_("<", stop).raw, body, after)
        builder.position_at_end(after)
