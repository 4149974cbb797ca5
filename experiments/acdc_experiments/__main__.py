import sys

from acdc_experiments.cli import main

sys.exit(main())
