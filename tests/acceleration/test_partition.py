"""Cutting a function into regions and kept operations."""

import random

import pytest

from gradmark.acceleration.partition import Operation, Prices, Work, partition

PRICES = Prices(operation_s=1e-7, entry_s=3e-10, indexed_s=5e-9, region_s=1e-6)
LOOP = Work(operations=100_000)


def operation(reads, writes, **options):
    return Operation(writes, reads.split(), writes.split(), **options)


def staged(operations, results, **sizes):
    every = {value: 1 for each in operations for value in [*each.reads, *each.writes]}
    return partition(operations, results.split(), every | sizes, PRICES)


def names(plan):
    return [(it.is_region, " ".join(each.node for each in it.operations)) for it in plan.stages]


def random_function(seed):
    draw = random.Random(seed)
    sizes, operations = {f"x{at}": draw.choice([1, 100]) for at in range(3)}, []
    for at in range(draw.randrange(1, 40)):
        reads = draw.choices([*sizes][-draw.choice([3, 100]) :], k=draw.randrange(3))
        writes = [f"v{at}.{k}" for k in range(draw.choice([1, 1, 2]))]
        sizes |= {value: draw.choice([1, 100, 10_000]) for value in writes}
        kinds = [{}, {"work": LOOP}, {"is_cheap": True}, {"kept_as": "x"}, {"is_ordered": True}]
        operations.append(Operation(at, reads, writes, **draw.choices(kinds, [4, 2, 3, 2, 1])[0]))
    return operations, draw.choices([*sizes], k=3), sizes


def run(operations, values):
    for each in operations:
        read = tuple(values[value] for value in each.reads)
        values |= {value: hash((value, read)) for value in each.writes}
    return values


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_stages_compute_what_the_function_does(first_seed):
    for seed in range(first_seed, first_seed + 200):
        operations, results, sizes = random_function(seed)
        stages = partition(operations, results, sizes, PRICES).stages
        arguments = {"x0": 0, "x1": 1, "x2": 2}
        expected, values = run(operations, dict(arguments)), dict(arguments)
        for stage in stages:
            inside = run(stage.operations, {value: values[value] for value in stage.inputs})
            assert values.keys().isdisjoint(stage.outputs)
            values |= {value: inside[value] for value in stage.outputs}
        assert [values[it] for it in results] == [expected[it] for it in results]

        ran = [each for stage in stages for each in stage.operations]
        assert all(ran.count(each) == 1 for each in operations if not each.is_cheap)
        assert [it for it in ran if it.is_ordered] == [it for it in operations if it.is_ordered]
        compiled = [each for stage in stages if stage.is_region for each in stage.operations]
        assert not any(each.kept_as or each.is_ordered for each in compiled)
        assert all(each in compiled for each in operations if each.work == LOOP)


def test_work_before_a_kept_operation_joins_the_region_that_reads_it():
    operations = [
        operation("log_rate", "rate"),
        operation("key", "noise", kept_as="random numbers"),
        operation("rate noise", "loss", work=LOOP),
    ]
    assert names(staged(operations, "loss")) == [(False, "noise"), (True, "rate loss")]


def test_a_broadcast_is_repeated_and_never_passed_on():
    operations = [
        operation("x", "wide", is_cheap=True),
        operation("wide", "a", work=LOOP),
        operation("a wide", "b", kept_as="an FFT"),
        operation("b wide", "loss", work=LOOP),
    ]
    plan = staged(operations, "loss", wide=10**6)
    assert names(plan) == [(True, "wide a"), (False, "wide b"), (True, "wide loss")]
    assert [stage.outputs for stage in plan.stages] == [["a"], ["b"], ["loss"]]


def test_a_sum_stays_with_the_region_that_makes_its_terms():
    operations = [
        operation("x", "a terms", work=LOOP),
        operation("a", "b", kept_as="an FFT"),
        operation("terms", "squares"),
        operation("squares", "penalty"),
        operation("b penalty", "loss", work=LOOP),
    ]
    plan = staged(operations, "loss", terms=1000, squares=1000)
    assert plan.stages[0].outputs == ["a", "penalty"]


def test_a_region_that_promises_nothing_is_left_to_the_framework():
    operations = [
        operation("x", "a", kept_as="a convolution"),
        operation("a", "b", work=Work(entries=1000)),
        operation("b", "c", kept_as="a convolution"),
        operation("c", "loss", work=LOOP),
    ]
    assert names(staged(operations, "loss", a=1000, b=1000)) == [(False, "a b c"), (True, "loss")]


@pytest.mark.parametrize(("multiply_adds", "is_hopeless"), [(1e8, False), (1e10, True)])
def test_a_function_is_hopeless_if_nearly_all_of_it_is_kept(multiply_adds, is_hopeless):
    operations = [
        operation("x", "a", kept_as="an FFT"),
        operation("a", "b", kept_as="a product", work=Work(multiply_adds=multiply_adds)),
        operation("b", "loss", work=LOOP),
    ]
    plan = staged(operations, "loss")
    assert plan.is_hopeless == is_hopeless
    assert plan.kept[0].kept_as == "a product"
