"""A row whose cells have moved changes nothing, and its key is not trusted."""

import importer

STOCK = ("name,sku,note", "Rake,a,", "Hoe,b,", "Axe,c,old", "Saw,d,")


def test_sync_keeps_the_row_whose_key_has_moved(db, file):
    importer.run(file(*STOCK))
    before = db.rows("items")
    for slip in ("Hoe, big,b,", "Hoe b,"):
        summary = importer.run(file(*STOCK[:2], slip, *STOCK[3:]), mode="sync")
        assert (summary.rows.rejected, db.rows("items")) == (1, before)
        assert any("Nothing was deleted" in note for note in summary.notes)


def test_a_comment_does_not_hold_back_a_sync(db, file):
    importer.run(file(*STOCK))
    summary = importer.run(file(*STOCK[:4], "# no saws left"), mode="sync", max_deleted="50%")
    assert (summary.rows.rejected, summary.rows.deleted, summary.rows.inserted) == (1, 1, 0)
