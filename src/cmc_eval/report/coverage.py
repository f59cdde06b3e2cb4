"""What a record's intervals cover, in words."""

from cmc_eval.core.record import Record, scored_split

BY_CLASS = "These intervals cover the sampling of the test items for this probe: with several draws, the first."


def interval_coverage(record: Record) -> str | None:
    """Return the words that complete "the intervals cover", or None where the run has no intervals."""
    if not any(record.intervals.values()):
        return None
    test_sampling = f"the sampling of the {scored_split(record)} set"
    covers = record.details["interval_covers"]
    if covers == "test_items_and_draws":
        return f"{test_sampling} and the draws of training items"
    if covers == "items_and_folds":
        return "the sampling of the items, with an allowance for the training items that folds share"
    return f"{test_sampling} only"


def fractions_coverage(record: Record) -> str:
    """Return what the intervals at fractions of the labels cover, as sentences. It is empty where there are none."""
    fractions = record.details.get("fractions", [])
    if not any(any(fraction["intervals"].values()) for fraction in fractions):
        return ""
    draws = fractions[0]["draws"]
    if draws > 1:
        return f"Each fraction is the mean of {draws} draws of the labels, and its interval covers those draws too."
    return (
        "A fraction's interval covers the sampling of the test set only. Other labels would give another score, which "
        "may lie outside it; --seeds 5 draws them five times."
    )
