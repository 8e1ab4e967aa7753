from relay2py.ops import OPS, reference


def test_the_page_is_current():
    hint = "run `python -m relay2py.ops.reference`"
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), hint


def test_every_public_operator_has_one_row():
    page = reference.page()
    listed = page[page.index("## Supported") :]
    for name, op in OPS.items():
        assert listed.count(f"\n| `{name}` |") == (not op.internal), name
