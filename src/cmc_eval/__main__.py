import sys

from cmc_eval.cli.main import main

sys.exit(main())
