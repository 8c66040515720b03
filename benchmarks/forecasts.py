"""Forecasts of public series by `fit`, beside repeating the last period."""

from benchmarks.fitting import beyond, data_sets
from benchmarks.harness import main, number, percent, row


def run(quick):
    for data in (each for each in data_sets(quick) if each.horizon):
        error, repeated, held = beyond(data)
        errors = {"error": number(error, 3), "the_last_period_again": number(repeated, 3)}
        yield row(data=data.name, **errors, ratio=f"{error / repeated:.2f}", held=percent(held))


if __name__ == "__main__":
    main(run)
