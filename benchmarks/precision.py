"""How far bfloat16 and int8 land from float32, with full-size random weights and 50 steps."""

from tempfile import TemporaryDirectory

from benchmarks.random_weights import write_checkpoint
from nasion.zuna.checkpoint import locate
from nasion.zuna.runner import Runner, random_window
from nasion.zuna.selftest import distance


def main() -> None:
    window = random_window(2)  # small, because many CPUs only emulate bfloat16
    results = {}
    with TemporaryDirectory() as folder:
        checkpoint = locate(write_checkpoint(folder, size="full"))
        for precision in ("float32", "bfloat16", "int8"):
            runner = Runner(checkpoint, precision)
            results[precision] = runner.run([window._replace(noise=None)]) + runner.run([window])
    exact = results.pop("float32")
    print("| Precision | Latents | Sample |\n|---|--:|--:|")
    for precision, outputs in results.items():
        errors = (f"{distance(*pair):.1%}" for pair in zip(outputs, exact, strict=True))
        print(f"| `{precision}` |", " | ".join(errors), "|")


if __name__ == "__main__":
    main()
