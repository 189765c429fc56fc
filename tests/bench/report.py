"""Reduces one workload's samples to medians and paired ratios, and lays them out."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from measure import UNABLE, Sample
from programs import BASELINE, HANDOVER, MCRING, PEERS, TLS

ROW = "{:<10}{:<17}{:>13}{:>12}{:>11}{:>9}"
HEADING = ROW.format("workload", "proxy", "keys/CPU s", "CPU us/key", "keys/s", "p99 us")


@dataclass(frozen=True)
class Medians:
    keys_per_cpu_second: float
    keys_per_second: float
    p99_microseconds: float


@dataclass(frozen=True)
class Spread:
    """Of a ratio, over the rounds."""

    median: float
    lowest: float
    highest: float

    @property
    def range(self) -> str:
        return f"{self.lowest:.2f} to {self.highest:.2f}"


@dataclass(frozen=True)
class Ratio:
    """mcring's figures over another proxy's in the same round."""

    against: str
    keys: Spread  # per second of CPU
    p99: Spread


@dataclass(frozen=True)
class Summary:
    workload: str
    medians: dict[str, Medians]
    ratios: list[Ratio]
    samples: list[Sample]


def medians_of(samples: list[Sample]) -> Medians:
    return Medians(
        median(sample.keys_per_cpu_second for sample in samples),
        median(sample.keys_per_second for sample in samples),
        median(sample.p99_microseconds for sample in samples),
    )


def paired(ours: Iterable[float], theirs: Iterable[float]) -> Spread:
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    return Spread(median(ratios), min(ratios), max(ratios))


def paired_ratio(ours: list[Sample], theirs: list[Sample]) -> Ratio:
    return Ratio(
        theirs[0].proxy,
        paired(*([sample.keys_per_cpu_second for sample in own] for own in (ours, theirs))),
        paired(*([sample.p99_microseconds for sample in own] for own in (ours, theirs))),
    )


def rivals(medians: dict[str, Medians]) -> list[str]:
    """The peer with the better median, and mcring's variants, as far as they ran beside it."""
    if MCRING not in medians:
        return []
    peers = [name for name in PEERS if name in medians]
    peers.sort(key=lambda name: medians[name].keys_per_cpu_second, reverse=True)
    return peers[:1] + [name for name in (BASELINE, HANDOVER, TLS) if name in medians]


def summarise(workload: str, samples: list[Sample]) -> Summary:
    """`samples` are in the order of their rounds."""
    by_proxy: dict[str, list[Sample]] = {}
    for sample in samples:
        by_proxy.setdefault(sample.proxy, []).append(sample)
    medians = {name: medians_of(own) for name, own in by_proxy.items()}
    ratios = [paired_ratio(by_proxy[MCRING], by_proxy[name]) for name in rivals(medians)]
    return Summary(workload, medians, ratios, samples)


def describe_delay(microseconds: int) -> str:
    return f"with {microseconds / 1000:g} ms of delay" if microseconds else "on loopback"


def format_summary(summary: Summary, proxies: list[str]) -> str:
    """`proxies` are all that were asked for."""
    rows = [
        ROW.format(
            summary.workload,
            name,
            f"{medians.keys_per_cpu_second:,.0f}",
            f"{1e6 / medians.keys_per_cpu_second:.2f}",
            f"{medians.keys_per_second:,.0f}",
            f"{medians.p99_microseconds:,.0f}",
        )
        for name, medians in summary.medians.items()
    ]
    unable = [name for name in proxies if name in UNABLE.get(summary.workload, ())]
    rows += [f"{summary.workload:<10}{name:<17}does not speak this protocol" for name in unable]
    rows += [
        f"{summary.workload:<10}{MCRING} / {ratio.against}:"
        f" {ratio.keys.median:.2f}x keys/CPU s ({ratio.keys.range}),"
        f" {ratio.p99.median:.2f}x p99 ({ratio.p99.range})"
        for ratio in summary.ratios
    ]
    return "\n".join(rows)
