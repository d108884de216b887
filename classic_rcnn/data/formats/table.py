"""CSV: a row for each box, under a header that names the columns."""

import csv
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from classic_rcnn.data import names
from classic_rcnn.data.folder import Folder
from classic_rcnn.data.formats import parsing
from classic_rcnn.data.limits import MAX_BOXES_PER_IMAGE
from classic_rcnn.data.records import Annotations, Corners, RawObject, Record, around, too_many_boxes
from classic_rcnn.errors import RcnnError

SUFFIXES = (".csv", ".tsv")

Row = dict[str, str]

#: The headers that stand for each column, best first, in lower case and without spaces or punctuation.
_HEADERS = {
    "filename": "filename imagepath filepath path imagename imagefile image file img imageid frame imgpath fname "
    "imagefilename imgname imgid patientid",
    "class": "class classname label labelname category categoryname name classid categoryid species type "
    "labels classes classlabel objectclass objecttype celltype tag",
    "xmin": "xmin x1 roix1 left bboxx x",
    "ymin": "ymin y1 roiy1 top bboxy y",
    "xmax": "xmax x2 roix2 right",
    "ymax": "ymax y2 roiy2 bottom",
    "xcentre": "xcenter xcentre centerx cx",
    "ycentre": "ycenter ycentre centery cy",
    "w": "bboxwidth boxwidth bboxw w width",
    "h": "bboxheight boxheight bboxh h height",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "bbox": "bbox",
    "difficult": "difficult",
    "crowd": "isgroupof iscrowd",
    "split": "split subset set",
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LAYOUTS = (_CORNERS, ("xcentre", "ycentre", "w", "h"), ("xmin", "ymin", "w", "h"), ("bbox",))
_EMPTY = ("", "nan", "na", "n/a", "null", "none")
_TITLE_ROWS = 30
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


def recognises(path: Path) -> bool:
    return parsing.begins_with(
        path, rb"(?i)(?<![a-z])(x[ _-]?min|x1|bbox(?:.?x)?|x.?cent|cx|left|x)(?:er|re)?\W*[,;\t|\r\n]"
    )


def find(folder: Folder) -> list[Path]:
    """Tables with a column for a coordinate, and those beside them that are named after a split."""
    tables = folder.with_suffix(*SUFFIXES)
    homes = {path.parent for path in tables if recognises(path)}
    return [path for path in tables if recognises(path) or (path.parent in homes and names.split_in([path.stem]))]


def read(files: list[Path], folder: Folder) -> Annotations:
    found = Annotations()
    for path in files:
        try:
            layout, rows = _rows(path, found)
        except csv.Error as error:
            raise RcnnError(f"{path}: cannot be read as CSV: {error}") from None
        if layout:
            found.records += _records(path, layout, rows, folder, found)
        elif len(files) > 1 and not recognises(path):
            found.fault("tables with no columns for boxes, passed over", folder.name_of(path))
        else:
            raise RcnnError(
                f"{path}: found no header row with the columns filename, class, xmin, ymin, xmax and ymax, "
                "in any order, separated by commas, semicolons or tabs"
            )
    return found


def _rows(path: Path, found: Annotations) -> tuple[tuple[str, ...], dict[int, Row]]:
    """The columns that give the box, and the rows by line. The right delimiter shows a header."""
    with parsing.open_text(path) as text:
        for delimiter in ",;\t|":
            text.seek(0)
            reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
            for header in islice(reader, _TITLE_ROWS):
                layout, columns = _columns(header, path)
                if not layout:
                    continue
                if "class" not in columns:
                    found.notes.append(
                        f"None of the columns of {path.name} ({', '.join(header)}) is called class or label, "
                        f"so every box has the class {parsing.ONLY_CLASS!r}."
                    )
                rows, counts = {}, Counter[str]()
                for cells in reader:
                    if not "".join(cells).strip() or cells == header:
                        continue
                    if "".join(cells[len(header) :]).strip():
                        raise RcnnError(
                            f"{path}, line {reader.line_num}: {len(cells)} cells under {len(header)} headers; "
                            f"a value that holds {delimiter!r}, as a decimal may, needs quotes"
                        )
                    cells += [""] * (len(header) - len(cells))
                    row = rows[reader.line_num] = {name: cells[index].strip() for name, index in columns.items()}
                    counts[row["filename"]] += 1
                    if counts[row["filename"]] > MAX_BOXES_PER_IMAGE:
                        raise too_many_boxes(f"{path}: {row['filename']}")
                return (_unpack_boxes(rows, path) if layout == ("bbox",) else layout), rows
    return (), {}


def _unpack_boxes(rows: dict[int, Row], path: Path) -> tuple[str, ...]:
    """Spread each cell such as ``[10, 20, 40, 40]`` over the columns of x, y, width and height, and return those."""
    boxes = []
    for line, row in rows.items():
        where = f"{path}, line {line}"
        cells = [cell for cell in re.split(r"[][(),\s]+", row["bbox"]) if cell.lower() not in _EMPTY]
        if len(cells) not in (0, 4):
            raise RcnnError(f"{where}: the bbox column must hold one box, as [x, y, width, height]")
        row.update(zip(_LAYOUTS[2], cells or [""] * 4, strict=True))
        boxes += [[parsing.number(cell, "a value in bbox", where) for cell in cells]] if cells else []
    if len(boxes) >= 5 and all(third > x and fourth > y for x, y, third, fourth in boxes):
        raise RcnnError(
            f"{path}: the bbox column may hold two corners, or a corner and a size; "
            "divide it into the columns xmin, ymin, xmax and ymax, or x, y, w and h"
        )
    return _LAYOUTS[2]


def _columns(header: list[str], path: Path) -> tuple[tuple[str, ...], dict[str, int]]:
    """If this row is the header: the columns that give the box, and each known column's position."""
    cells = [re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in header]
    columns = {}
    for name, spellings in _HEADERS.items():
        if present := [spelling for spelling in spellings.split() if spelling in cells]:
            columns[name] = cells.index(present[0])
    for layout in _LAYOUTS:
        if columns.keys() >= {"filename", *layout}:
            for name in columns.keys() & {"filename", "class", *layout}:
                if cells.count(cells[columns[name]]) > 1:
                    raise RcnnError(f"{path}: two columns are called {header[columns[name]]!r}")
            if "w" in layout and columns["w"] == columns.get("width"):  # then it is the box's, not the image's
                del columns["width"]
            return layout, columns
    return (), {}


def _records(
    path: Path, layout: tuple[str, ...], rows: dict[int, Row], folder: Folder, found: Annotations
) -> list[Record]:
    decimal_commas = _has_decimal_commas([row[name] for row in rows.values() for name in layout], path)
    file_splits = folder.splits_of(path, by_name=True)
    records: dict[tuple[str, str], Record] = {}
    fractions, pixels, boxless, classes = [], [], [], set()
    for line, row in rows.items():
        where = f"{path}, line {line}"
        if not row["filename"]:
            raise RcnnError(f"{where}: the file name is missing")
        split = names.split_alias(row.get("split", ""))
        if (row["filename"], split) not in records:
            size = parsing.stated_size(row.get("width"), row.get("height"))
            records[row["filename"], split] = Record(path, row["filename"], [], [split] if split else file_splits, size)
        label = row.get("class", parsing.ONLY_CLASS)
        if all(row[name].lower() in _EMPTY for name in layout):  # a background image, whatever its class is called
            boxless.append((line, row.get("class")))
            continue
        if not label:
            raise RcnnError(f"{where}: the class is missing")
        classes.add(label)
        values = [parsing.number(row[n].replace(",", ".") if decimal_commas else row[n], n, where) for n in layout]
        if max(values) >= 2:
            pixels.append(line)
        elif any(value % 1 for value in values):
            fractions.append(line)
        difficult = "difficult" in row and parsing.flag(row["difficult"], "difficult", where)
        crowd = "crowd" in row and parsing.flag(row["crowd"], "the crowd flag", where)
        records[row["filename"], split].objects.append(RawObject(label, _corners(layout, values), difficult, crowd))
    for line in [line for line, name in boxless if name in classes]:
        found.fault("rows with a class but no coordinates, read as no box", f"{folder.name_of(path)}, line {line}")
    if fractions and pixels:
        raise RcnnError(f"{path}: line {fractions[0]} has coordinates from 0 to 1, but line {pixels[0]} has pixels")
    if fractions:
        found.notes.append(f"The coordinates in {folder.name_of(path)} run from 0 to 1, and were scaled to pixels.")
        for record in records.values():
            record.relative = True
    if layout == _LAYOUTS[2]:
        found.notes.append(f"The x and y in {folder.name_of(path)} were read as each box's top left corner.")
    return list(records.values())


def _has_decimal_commas(cells: list[str], path: Path) -> bool:
    """1,234 may be a decimal or over a thousand; a cell such as 12,5 settles it for the file."""
    if both := next((cell for cell in cells if "," in cell and "." in cell), None):
        raise RcnnError(f"{path}: a mark in {both!r} may separate thousands; save the table without such separators")
    commas = any("," in cell and not _THOUSANDS.fullmatch(cell) for cell in cells)
    points = [cell for cell in cells if "." in cell]
    if points and (commas or all(re.fullmatch(r"[1-9]\.\d{3}", cell) for cell in points)):
        raise RcnnError(
            f"{path}: the point in {points[0]!r} may separate thousands; "
            "save the table with one kind of decimal mark and no thousands separators"
        )
    return commas


def _corners(layout: tuple[str, ...], values: list[float]) -> Corners:
    x, y, third, fourth = values
    if layout == _CORNERS:
        return x, y, third, fourth
    return around(x, y, third, fourth) if "xcentre" in layout else (x, y, x + third, y + fourth)
