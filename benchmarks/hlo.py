"""Count what a program would do on a GPU, from its optimised HLO."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
MOVES_ONLY = FREE | {
    *("broadcast", "concatenate", "copy", "dynamic-slice", "dynamic-update-slice", "gather"),
    *("iota", "pad", "reshape", "reverse", "scatter", "slice", "transpose"),
}
READS_PART = {"gather", "dynamic-slice", "slice"}
WRITES_PART = {"scatter": 2, "dynamic-update-slice": 1}  # which operand holds the new values
INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.+?) ([a-z][a-z-]*)\((.*?)\)(?:, (.*))?$")


@dataclass
class Instruction:
    name: str
    type: str
    operation: str
    operands: list[str]
    attributes: str

    def arrays(self) -> list[tuple[int, list[int]]]:
        """The bytes of an element, and the shape, of each array that it gives."""
        found = re.findall(r"[a-z]+?(\d*)\[([\d,]*)\]", self.type)
        return [
            (int(bits or 8) // 8, [int(n) for n in shape.split(",") if n]) for bits, shape in found
        ]

    @property
    def elements(self) -> int:
        return math.prod(self.arrays()[0][1])

    @property
    def bytes(self) -> int:
        return sum(size * math.prod(shape) for size, shape in self.arrays())

    def called(self, *keys: str) -> list[str]:
        lists = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{.*?\}}|[^,]+)", self.attributes)
        return re.findall(r"%([\w.-]+)", " ".join(lists))


Computation = dict[str, Instruction]


@dataclass
class Cost:
    launches: int = 0
    operations: int = 0
    bytes: int = 0
    waits: list[str] = field(default_factory=list)
    """The source of each loop or branch that the host decides. Each counts as one round."""

    def add(self, other: "Cost", times: int = 1) -> None:
        self.launches += times * other.launches
        self.operations += times * other.operations
        self.bytes += times * other.bytes
        self.waits += other.waits * times


class Program:
    def __init__(self, hlo: str) -> None:
        self.computations: dict[str, Computation] = {}
        for line in hlo.splitlines():
            if header := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                current = self.computations[header[2]] = {}
                if header[1]:
                    self.entry = header[2]
            elif found := INSTRUCTION.match(line):
                name, kind, operation, operands, attributes = found.groups("")
                inputs = re.findall(r"%([\w.-]+)", operands)
                current[name] = Instruction(name, kind, operation, inputs, attributes)

    def main_loop(self) -> str:
        """The body of the outermost loop of unknown length: in training, one step of all envs."""
        (loop,) = (x for x in self.computations[self.entry].values() if _is_open_loop(x))
        return loop.called("body")[0]

    def cost(self, name: str) -> Cost:
        computation, total = self.computations[name], Cost()
        for x in computation.values():
            source = "".join(re.findall(r'op_name="([^"]*)', x.attributes))
            if x.operation == "while":
                rounds = re.search(r'known_trip_count":\{"n":"(\d+)', x.attributes)
                total.add(self.cost(x.called("body")[0]), int(rounds[1]) if rounds else 1)
                total.waits += [] if rounds else [source]
            elif x.operation == "conditional":
                branches = x.called("branch_computations", "true_computation", "false_computation")
                total.add(max(map(self.cost, branches), key=lambda cost: cost.launches))
                total.waits.append(source)
            elif x.operation == "call":
                total.add(self.cost(x.called("to_apply")[0]))
            elif x.operation not in FREE:
                total.add(Cost(1, self._operations(x, computation), self._bytes(x, computation)))
        return total

    def _inside(self, x: Instruction) -> Computation:
        return self.computations[x.called("calls")[0]]

    def _operations(self, x: Instruction, around: Computation) -> int:
        if x.operation == "fusion":
            inside = self._inside(x)
            return sum(self._operations(part, inside) for part in inside.values())
        if depth := re.search(r'lhs_contracting_dim\w*\W+([\d,"]+)', x.attributes):
            shape = around[x.operands[0]].arrays()[0][1]
            return 2 * x.elements * math.prod(shape[int(n)] for n in re.findall(r"\d+", depth[1]))
        if x.operation in MOVES_ONLY:
            return 0
        return around[x.operands[0]].elements if x.operation == "reduce" else x.elements

    def _bytes(self, x: Instruction, around: Computation) -> int:
        """What a kernel reads and writes; of replay, for instance, only the rows that it uses."""
        if x.operation != "fusion":
            return x.bytes + sum(around[name].bytes for name in x.operands)
        inside, moved = self._inside(x), x.bytes
        for parameter in (part for part in inside.values() if part.operation == "parameter"):
            read = 0
            for user, is_first in _users(parameter, inside):
                if is_first and user.operation in WRITES_PART:
                    moved += inside[user.operands[WRITES_PART[user.operation]]].bytes - user.bytes
                else:
                    partly = is_first and user.operation in READS_PART
                    read += user.bytes if partly else parameter.bytes
            moved += min(read, parameter.bytes)
        return moved


def _users(x: Instruction, computation: Computation) -> Iterator[tuple[Instruction, bool]]:
    """What uses `x`, seen through changes of shape, and whether as its first operand."""
    for user in computation.values():
        if x.name in user.operands:
            if user.operation == "bitcast":
                yield from _users(user, computation)
            else:
                yield user, user.operands[0] == x.name


def _is_open_loop(x: Instruction) -> bool:
    return x.operation == "while" and "known_trip_count" not in x.attributes


def scalar_moves(stablehlo: str) -> int:
    """The gathers and scatters of single values in a lowered program. A TPU is slow at those."""
    functions = dict(re.findall(r"func\.func \w+ @([^(]+)(.*?)(?=func\.func|\Z)", stablehlo, re.S))
    moves = r"\.gather.*slice_sizes = array<i64: 1(?:, 1)*>|\.scatter\"(?!.*update_window_dims)"

    def count(name: str) -> int:
        called = re.findall(r"call @([^(]+)", functions[name])
        return len(re.findall(moves, functions[name])) + sum(map(count, called))

    return count("main")
