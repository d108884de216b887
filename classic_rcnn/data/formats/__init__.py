"""One reader for each annotation format. A reader only parses; ``data.assembly`` does the rest.

``parsing``, ``lists`` and ``yolo_rows`` serve the readers, and ``foreign`` knows the formats that are not read.
Each of the other modules offers:

- ``SUFFIXES``: those of its annotation files;
- ``recognises(path)``: whether a file begins like one of them;
- ``find(folder)``: its annotation files in a folder;
- ``read(files, folder)``: their content, as ``Annotations``.
"""
