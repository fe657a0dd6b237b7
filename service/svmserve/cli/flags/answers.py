"""The flags for `AnswerOptions`, which `train` and `calibrate` share. A parameter takes its field's name."""

from typing import Annotated

from typer import Option

_PANEL = "Answers"


def flag(section: str, text: str, *names: str, metavar: str | None = None) -> object:
    """An option that `Command` lists under `section`."""
    return Option(*names, help=text, metavar=metavar, rich_help_panel=section)


TFlag = Annotated[
    float | None, flag(_PANEL, "Answer yes above this score, and no below minus it. The default is 0.", "--t")
]
MaxErrorFlag = Annotated[
    float | None,
    flag(_PANEL, "Certify bounds: at most this share of yes, and of no, is wrong.", metavar="SHARE"),
]
MaxErrorYesFlag = Annotated[float | None, flag(_PANEL, "The same, for yes answers alone.", metavar="SHARE")]
MaxErrorNoFlag = Annotated[float | None, flag(_PANEL, "The same, for no answers alone.", metavar="SHARE")]
ConfidenceFlag = Annotated[
    float | None, flag(_PANEL, "The chance that certified bounds hold. The default is 0.95.", metavar="SHARE")
]
ProbabilitiesFlag = Annotated[bool, flag(_PANEL, "Fit probabilities, or a regression's intervals.")]
CalibrationFlag = Annotated[
    str, flag(_PANEL, "sigmoid, isotonic, or auto: the lower held-out log loss.", metavar="KIND")
]
IntervalLevelFlag = Annotated[
    float | None,
    flag(
        _PANEL, "The share of rows that a regression's intervals cover. The default is 0.9.", metavar="SHARE"
    ),
]
UnfamiliarFlag = Annotated[
    str | None,
    flag(
        _PANEL,
        "abstain, flag or ignore rows unlike the training rows. The default is flag; if certified, abstain.",
        metavar="KIND",
    ),
]
SeedFlag = Annotated[int, flag("Run", "Seeds every split of the rows.")]
