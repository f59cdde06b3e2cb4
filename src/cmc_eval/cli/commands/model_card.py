"""Print one encoder's scores as model-index metadata for its Hub model card."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="folders that --out wrote")
    parser.add_argument("--card", type=Path, metavar="README.md", help="also add the scores to this local card")
    parser.add_argument("--model-name", metavar="NAME", help="default: the last part of the encoder's id")
    parser.add_argument("--dataset-id", metavar="ID", help="the dataset's id on the Hub (default: its name)")


def run(args: argparse.Namespace) -> None:
    from cmc_eval.report.model_card import add_to_card, model_card_data

    data = model_card_data(args.runs, model_name=args.model_name, dataset_id=args.dataset_id)
    if args.card:
        add_to_card(args.card, data)
    print(data.to_yaml())
