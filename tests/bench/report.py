"""Reduces one workload's samples to medians and paired ratios, and lays them out."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from measure import UNABLE, Sample
from programs import BASELINE, HANDOVER, MCRING, PEERS, TLS, TWO_THREADS

ROW = "{:<10}{:<17}{:>13}{:>12}{:>11}{:>9}{:>9}"
HEADING = ROW.format("workload", "proxy", "keys/CPU s", "CPU us/key", "keys/s", "p99 us", "p50 us")


@dataclass(frozen=True)
class Medians:
    keys_per_cpu_second: float
    keys_per_second: float
    p99_microseconds: float
    p50_microseconds: float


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
    throughput: Spread  # keys per second of time
    p50: Spread | None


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
        median(sample.p50_microseconds for sample in samples),
    )


def paired(ours: Iterable[float], theirs: Iterable[float]) -> Spread:
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    return Spread(median(ratios), min(ratios), max(ratios))


def paired_ratio(ours: list[Sample], theirs: list[Sample]) -> Ratio:
    def of(figure: str) -> Spread:
        return paired(*([getattr(sample, figure) for sample in own] for own in (ours, theirs)))

    return Ratio(
        theirs[0].proxy,
        of("keys_per_cpu_second"),
        of("p99_microseconds"),
        of("keys_per_second"),
        of("p50_microseconds") if theirs[0].p50_microseconds else None,
    )


def rivals(medians: dict[str, Medians]) -> list[str]:
    """Of those that ran beside mcring: the cheaper peer, the faster one, and mcring's variants."""
    if MCRING not in medians:
        return []
    peers = [name for name in PEERS if name in medians]
    cheaper = max(peers, key=lambda name: medians[name].keys_per_cpu_second, default="")
    faster = max(peers, key=lambda name: medians[name].keys_per_second, default="")
    names = dict.fromkeys([cheaper, faster, BASELINE, HANDOVER, TLS, TWO_THREADS])
    return [name for name in names if name in medians]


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


def format_ratio(workload: str, ratio: Ratio) -> str:
    def line(*figures: tuple[Spread | None, str]) -> str:
        return ", ".join(f"{of.median:.2f}x {unit} ({of.range})" for of, unit in figures if of)

    label = f"{workload:<10}{MCRING} / {ratio.against}: "
    first = line((ratio.keys, "keys/CPU s"), (ratio.p99, "p99"))
    second = line((ratio.throughput, "keys/s"), (ratio.p50, "p50"))
    return f"{label}{first}\n{'':<{len(label)}}{second}"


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
            f"{medians.p50_microseconds:,.0f}" if medians.p50_microseconds else "-",
        )
        for name, medians in summary.medians.items()
    ]
    unable = [name for name in proxies if name in UNABLE.get(summary.workload, ())]
    rows += [f"{summary.workload:<10}{name:<17}does not speak this protocol" for name in unable]
    rows += [format_ratio(summary.workload, ratio) for ratio in summary.ratios]
    return "\n".join(rows)
