"""Computes a step's independent exponentials, quotients and the like as one vector.

A few of them take no longer than one. So the instructions of a loop's body are sorted into stages,
by how many such functions they must wait for, and those that end one stage are taken together.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from gradmark.compiler.arrays.operations import OPERATIONS
from gradmark.compiler.loops.program import (
    Array,
    Block,
    Instruction,
    Program,
    Statement,
    Value,
    Variable,
)
from gradmark.compiler.passes.emitting.builder import Builder

# In additions
MIN_COST = 4  # of a function
MIN_PACKED_COST = 24  # of those that are taken together, or moving them costs more than it saves
MAX_LANES = 16
_READS = ("load", "read")


def packed(program: Program) -> Program:
    body = _block(program.main.body, is_in_a_loop=False)
    return replace(program, main=replace(program.main, body=body))


def _block(block: Block, is_in_a_loop: bool) -> list[Statement]:
    found: list[Statement] = []
    for are_instructions, run in groupby(block, lambda it: isinstance(it, Instruction)):
        statements: list[Any] = [*run]
        if not are_instructions:
            found += [replace(it, body=_block(it.body, True)) for it in statements]
        else:
            found += _in_stages(statements) if is_in_a_loop else statements
    return found


def _is_dear(instruction: Instruction) -> bool:
    if instruction.op not in OPERATIONS or OPERATIONS[instruction.op].cost < MIN_COST:
        return False
    [result] = instruction.results
    return isinstance(result, Value) and not result.lanes and result.dtype.kind == "f"


def _is_worth_packing(alike: Sequence[Instruction]) -> bool:
    return len(alike) > 1 and len(alike) * OPERATIONS[alike[0].op].cost >= MIN_PACKED_COST


def _in_stages(instructions: Sequence[Instruction]) -> Sequence[Statement]:
    plain = defaultdict[int, list[Instruction]](list)
    dear = defaultdict[int, dict[Any, list[Instruction]]](dict)
    # The first stage in which each value can be used, or each array or variable read; and written
    readable, writable = defaultdict[Any, int](int), defaultdict[Any, int](int)
    for instruction in instructions:
        operands = [it for it in instruction.operands if isinstance(it, Value | Array | Variable)]
        holders = [it for it in operands if not isinstance(it, Value)]
        changed = [] if instruction.op in _READS else holders
        stage = max([0, *(readable[it] for it in operands), *(writable[it] for it in changed)])
        for holder in holders:
            writable[holder] = max(writable[holder], stage)
        for each in [*changed, *instruction.results]:
            readable[each] = stage + _is_dear(instruction)
        if _is_dear(instruction):
            kind = instruction.op, instruction.results[0].dtype
            dear[stage].setdefault(kind, []).append(instruction)
        else:
            plain[stage].append(instruction)
    if not any(_is_worth_packing(alike) for kinds in dear.values() for alike in kinds.values()):
        return instructions
    builder = Builder()
    for stage in sorted({*plain, *dear}):
        builder.block += plain[stage]
        for alike in dear[stage].values():
            for start in range(0, len(alike), MAX_LANES):
                _as_one(builder, alike[start : start + MAX_LANES])
    return builder.block


def _as_one(builder: Builder, alike: Sequence[Instruction]) -> None:
    """Its small arrays become registers."""
    first, lanes = alike[0], len(alike)
    if not _is_worth_packing(alike):
        builder.block += alike
        return
    dtype, vectors, builder.line = first.results[0].dtype, [], first.line
    for numbers in zip(*(each.operands for each in alike), strict=True):
        array = builder.allocate("lanes", dtype, lanes)
        for lane, number in enumerate(numbers):
            builder.do("store", array, lane, number, None)
        vectors.append(builder.value("packed", dtype, lanes, "load", array, 0, lanes, None))
    results = builder.allocate("lanes", dtype, lanes)
    builder.do("store", results, 0, builder.like(first.op, *vectors), None)
    for lane, each in enumerate(alike):
        builder.block.append(Instruction("load", (results, lane, 0, None), each.results, each.line))
