"""What a record's intervals cover, in words."""

from cmc_eval.core.record import Record

BY_CLASS = "These intervals cover the sampling of the test items for this probe: with several draws, the first."


def interval_coverage(record: Record) -> str | None:
    """Completes "the intervals cover". None where the run has none."""
    if not any(record.intervals.values()):
        return None
    test = f"the sampling of the {record.protocol.get('split', 'test')} set"
    covers = record.details.get("interval_covers")
    if covers == "test_items_and_draws":
        return f"{test} and the draws of training items"
    if covers == "items_and_folds":
        return "the sampling of the items, with an allowance for the training items that folds share"
    return f"{test} only"
