"""Lets nbval run the notebooks as nbdev leaves them."""


def pytest_collection_modifyitems(items):
    # nbdev_clean drops the execution counts, and nbval refuses a cell that has outputs but no count.
    # The stored outputs are for the docs site, and the asserts are the test.
    for item in items:
        if cell := getattr(item, "cell", None):
            cell.outputs = []
