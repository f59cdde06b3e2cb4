"""The cmc-eval Space. `python app.py` serves it on loopback; on the Hub, the platform sets the address."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # also when this file is imported from elsewhere

from cmc_space.page import build_page

demo = build_page()

if __name__ == "__main__":
    demo.launch()
