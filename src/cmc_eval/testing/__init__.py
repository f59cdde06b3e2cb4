"""The checks that every built-in method and target passes, for your own. Call them from your tests."""

from cmc_eval.testing.battery import check_method, check_target

__all__ = ["check_method", "check_target"]
