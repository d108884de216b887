"""``python -m classic_rcnn`` is the ``rcnn`` command."""

from classic_rcnn.cli.main import main

main()
