import pytest

from classic_rcnn.data.loading import load_dataset, read_collection
from classic_rcnn.errors import RcnnError

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a.jpg,cat,10.5,20,40,60",
        "\ufeffY Max;X Max;Y Min;X Min;Label;File Name\r\n60;40;20;10,5;cat;a.jpg\r\n;;;;;\r\n",
        "My boxes, 2024\n\n" + HEADER.replace(",", "\t") + "\na.jpg\tcat\t10.5\t20\t40\t60\n",
        HEADER + 'a.jpg, cat, "10,5", 20, 40, 60,,\n' + HEADER,
        HEADER + "a.jpg,cat,0.105,0.25,0.4,0.75",
        "image,label,x,y,width,height\na.jpg,cat,10.5,20,29.5,40",
        "image,label,x_center,y_center,w,h\na.jpg,cat,25.25,40,29.5,40",
    ],
)
def test_tables_as_people_save_them(files, objects, content):
    files.image("images/a.jpg")
    files.text("boxes.csv", content)
    collection = read_collection(files.root)
    assert objects(collection.splits["all"]) == {"images/a.jpg": [("cat", 10.5, 20, 40, 60)]}
    assert collection.problems == []


def test_a_split_column_and_a_background_row(files, objects):
    files.image("a.jpg")
    files.image("b.jpg")
    path = files.text("x.csv", f"split,{HEADER}Training,a.jpg,cat,1,2,3,4\nvalid,b.jpg,,,,,")
    assert objects(load_dataset(path, "train")) == {"a.jpg": [("cat", 1, 2, 3, 4)]}
    assert objects(load_dataset(path, "val")) == {"b.jpg": []}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.jpg,1,2,3,4,cat", "no header row"),
        (HEADER + "a.jpg,cat,10,5,20,40,60", "line 2: 7 cells"),
        (HEADER + 'a.jpg,cat,1,2,"1,234",60', "line 2: xmax is '1,234'"),
        (HEADER + "a.jpg,cat,10,20,1.240,60", "may separate thousands"),
        (HEADER + 'a.jpg,cat,"10,5",20,"1.240,5",60', "may separate thousands"),
        (HEADER + "a.jpg,cat,1,2,nan,60", "not a number"),
        (HEADER + "a.jpg,,1,2,3,4", "class is missing"),
        (HEADER + "a.jpg,cat,1,2,3,4\na.jpg,cat,.1,.2,.3,.4", "line 3 has coordinates from 0 to 1"),
    ],
)
def test_faults_are_named(files, content, cause):
    files.image("a.jpg")
    files.text("x.csv", content)
    with pytest.raises(RcnnError, match=f"x.csv.*{cause}"):
        load_dataset(files.root)


def test_other_encodings_are_named(files):
    files.path("x.csv").write_text(HEADER, "utf-16")
    with pytest.raises(RcnnError, match=r"x.csv.*UTF-8"):
        load_dataset(files.root)


@pytest.mark.parametrize("header", ["patientId,cell_type,x1,y1,x2,y2", "Path,tag,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2"])
def test_the_headers_of_published_tables(files, objects, header):
    files.image("a.jpg")
    files.text("x.csv", f"{header}\na,cat,1,2,30,40")
    assert objects(load_dataset(files.root)) == {"a.jpg": [("cat", 1, 2, 30, 40)]}
