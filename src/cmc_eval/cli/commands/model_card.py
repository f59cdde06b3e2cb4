"""Print one encoder's scores as model-index metadata for its Hub model card."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="folders that --out wrote")
    parser.add_argument(
        "--card", type=Path, metavar="README.md", help="also add them to this card, and to .eval_results beside it"
    )
    parser.add_argument("--model-name", metavar="NAME", help="default: the last part of the encoder's id")
    parser.add_argument("--dataset-id", metavar="ID", help="the dataset's id on the Hub (default: its name)")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.files.atomic import write_text
    from cmc_eval.report.compare.runs import as_results, read_run
    from cmc_eval.report.eval_results import EVAL_RESULTS, eval_results_text
    from cmc_eval.report.model_card import add_to_card, model_card_data

    results = as_results(args.runs)
    data = model_card_data(results, model_name=args.model_name, dataset_id=args.dataset_id)
    if args.card:
        file = args.card.parent / EVAL_RESULTS
        text = eval_results_text([read_run(result) for result in results], args.dataset_id, file)
        add_to_card(args.card, data)
        write_text(file, text)
    print(data.to_yaml())
