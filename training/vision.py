"""`python -m training.vision`"""

from mjx_mm.util.interrupts import report_interrupts


def main(arguments: list[str] | None = None) -> None:
    with report_interrupts():
        from training.detector.command import run_command

        run_command(arguments)


if __name__ == "__main__":
    main()
