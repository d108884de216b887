import pytest

from classic_rcnn.report import drawing, lettering


@pytest.fixture
def system_fonts(monkeypatch):
    """Sets which font files this machine seems to have."""

    def forget():
        for function in (lettering._system_font_files, lettering._font_file_for, drawing._tag):
            function.cache_clear()

    def install(files):
        monkeypatch.setattr("matplotlib.font_manager.findSystemFonts", lambda: files)
        forget()

    yield install
    forget()
