"""Removes what reaches no output and cannot fail."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Any

from lanewise._compiler import ir
from lanewise._compiler.ir import Block, Program, Statement


def remove_dead_code(program: Program) -> Program:
    # Statements, values, arrays and tape slots are all nodes: each lists the nodes that it needs.
    needs: dict[Any, list[Any]] = defaultdict(list)
    roots: list[Any] = list(program.outputs)

    def visit(block: Block, parent: Statement | None) -> None:
        for node in block.statements:
            own = needs[node]
            own.append(parent)
            if isinstance(node, ir.If):
                own.append(node.condition)
            elif isinstance(node, ir.Loop):
                own += [node.index.count, None if node.alive is None else node.carried[node.alive]]
            else:
                own += ir.operands(node)
            for merged, sources in ir.merges(node):
                needs[merged] += [node, *sources]
            if isinstance(node, ir.Loop):
                for carried, result in zip(node.carried, node.results, strict=True):
                    needs[result].append(carried)
            elif isinstance(node, ir.Store | ir.Alloc):
                needs[node.array].append(node)
            elif isinstance(node, ir.Load):
                own.append(node.array)
            elif isinstance(node, ir.Push | ir.Pop):
                # Every pop of a slot must stay if one does, or the stack would slip.
                own.append(node.slot)
                needs[node.slot].append(node)
            elif isinstance(node, ir.Check | ir.Bound):
                roots.append(node)
            for inner in ir.blocks_of(node):
                visit(inner, node)

    visit(program.body, None)
    return replace(program, body=_sweep(program.body, [], ir.reachable(needs, roots)))


def _sweep(block: Block, kept: list[int], live: set[Any]) -> Block:
    statements: list[Statement] = []
    for node in block.statements:
        if node not in live:
            continue
        if isinstance(node, ir.If):
            used = [k for k, result in enumerate(node.results) if result in live]
            then, orelse = _sweep(node.then, used, live), _sweep(node.orelse, used, live)
            node = ir.If(node.condition, then, orelse, [node.results[k] for k in used])
        elif isinstance(node, ir.Loop):
            used = [k for k, carried in enumerate(node.carried) if carried in live]
            node = replace(
                node,
                carried=[node.carried[k] for k in used],
                inits=[node.inits[k] for k in used],
                results=[node.results[k] for k in used],
                body=_sweep(node.body, used, live),
                alive=None if node.alive is None else used.index(node.alive),
            )
        statements.append(node)
    return Block(statements, [block.yields[k] for k in kept])
