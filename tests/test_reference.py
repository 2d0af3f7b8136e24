import re

import qjax as qj
from docs.make_reference import PAGE, reference


def test_the_page_is_current():
    assert PAGE.read_text("utf-8") == reference(), "Run python -m docs.make_reference."


def test_every_public_name_has_an_entry():
    entries = set(re.findall(r"^(?:###|\|) `(\w+)", reference(), re.MULTILINE))
    assert entries == {*qj.__all__, *qj.templates.__all__, "QuantumLayer"} - {"templates"}
