"""Error propagation and memory bounds of the background threads."""

import threading

import pytest

from mvfi_cli.common.threads import MAX_QUEUE_BYTES, prefetch_items


def test_producer_error_is_raised_in_the_consumer():
    def generate_items():
        yield 1
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), prefetch_items(generate_items(), int) as items:
        list(items)


def test_queue_is_bounded_in_bytes():
    produced_items = []
    third_item_produced = threading.Event()

    def generate_items():
        for index in range(100):
            produced_items.append(index)
            if index == 2:
                third_item_produced.set()
            yield index

    with prefetch_items(generate_items(), lambda _: MAX_QUEUE_BYTES // 2):
        assert third_item_produced.wait(30)
    assert produced_items == [0, 1, 2]
