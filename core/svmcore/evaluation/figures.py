"""The title and format of each figure, in the order in which they are shown."""

FIGURES = {
    "accuracy": ("accuracy", ".3%"),
    "coverage": ("answered", ".3%"),
    "error_when_answered": ("error when answered", ".3%"),
    "error_when_yes": ("error when yes", ".3%"),
    "error_when_no": ("error when no", ".3%"),
    "micro_f1": ("micro F1", ".3%"),
    "macro_f1": ("macro F1", ".3%"),
    "break_even": ("break-even", ".3%"),
    "log_loss": ("log loss", ".4f"),
    "brier": ("Brier score", ".4f"),
    "rmse": ("RMSE", ",.6g"),
    "mae": ("mean absolute error", ",.6g"),
    "r2": ("R squared", ".4f"),
    "interval_level": ("interval level", ".3%"),
    "interval_coverage": ("inside the interval", ".3%"),
    "interval_mean_width": ("mean interval width", ",.6g"),
}
