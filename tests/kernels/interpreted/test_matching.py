from tests.ops import matching_properties as properties


def test_separators(engine):
    properties.check_separators(engine, 257, 2)
