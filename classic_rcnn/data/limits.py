"""What the readers refuse: limits well above what people bring, so that no file takes all the time or memory."""

MAX_PIXELS = 160_000_000
MAX_BOXES_PER_IMAGE = 100_000
MAX_CLASSES = 10_000
MAX_SPLITS = 1_000

MAX_JSON_BYTES = 2_000_000_000
MAX_FILE_BYTES = 250_000_000  # XML and text take many times their size in memory
MAX_YAML_BYTES = 1_000_000  # its parser is slow

MAX_ITEMS = 5_000_000  #: lines of a text file, or elements of an XML file
MAX_LINE_LENGTH = 1_000_000  #: characters in a row of YOLO labels
MAX_DEPTH = 100  #: of nesting in XML and YAML
MAX_YAML_ALIASES = 100

MAX_UNPACKED_BYTES = 10_000_000_000
