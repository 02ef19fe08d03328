import sys

from nasion_service.cli import main

sys.exit(main())
