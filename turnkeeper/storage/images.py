"""Images, each stored once however many messages and sessions hold it. It goes with the last of those sessions."""

from collections.abc import Iterable, Sequence

from turnkeeper.common.images import ImageFile
from turnkeeper.exchange import Image
from turnkeeper.storage.database import Database, marks

_SELECT = """SELECT id, media_type, width, height, data FROM images JOIN image_data USING (id)
    WHERE id = ? AND id IN (SELECT image FROM session_images WHERE session = ?)"""


def create_image_tables(db: Database) -> None:
    db.query("""CREATE TABLE images (
        id TEXT PRIMARY KEY,                       -- from the SHA-256 of the bytes
        media_type TEXT NOT NULL,
        width INTEGER NOT NULL,
        height INTEGER NOT NULL,
        sessions INTEGER NOT NULL                  -- how many hold it; its lock orders adding against deleting
    )""")
    # Apart, so that counting a session does not rewrite the bytes.
    db.query(f"CREATE TABLE image_data (id TEXT PRIMARY KEY, data {'BLOB' if db.dialect == 'sqlite' else 'BYTEA'})")
    db.query("CREATE TABLE session_images (session BIGINT NOT NULL, image TEXT NOT NULL, PRIMARY KEY (session, image))")


def keep_images(db: Database, session: int, files: Iterable[ImageFile]) -> None:
    """Call inside a transaction."""
    for file in sorted(files, key=lambda file: file.image.id):
        image = file.image
        sql = "INSERT INTO session_images VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
        if not db.query(sql, [session, image.id]):
            continue
        ((sessions,),) = db.query(
            "INSERT INTO images VALUES (?, ?, ?, ?, 1) "
            "ON CONFLICT (id) DO UPDATE SET sessions = images.sessions + 1 RETURNING sessions",
            [image.id, image.media_type, image.width, image.height],
        )
        if sessions == 1:
            db.query("INSERT INTO image_data VALUES (?, ?)", [image.id, file.data])


def find_image(db: Database, session: int, image_id: str) -> ImageFile | None:
    """An id is no key to an image: the session must hold it."""
    rows = db.query(_SELECT, [image_id, session]) if image_id.isascii() and image_id.isalnum() else []
    return next((ImageFile(Image(*row[:-1]), bytes(row[-1])) for row in rows), None)


def load_images(db: Database, session: int, images: Iterable[Image]) -> list[ImageFile]:
    """Each once, in order. A session that is being deleted may already lack some."""
    found = (find_image(db, session, image_id) for image_id in dict.fromkeys(image.id for image in images))
    return [file for file in found if file]


def release_images(db: Database, sessions: Sequence[int]) -> None:
    """Call inside the transaction that deletes the sessions."""
    held = db.query(f"DELETE FROM session_images WHERE session IN ({marks(sessions)}) RETURNING image", sessions)
    for row in sorted(held):
        if db.query("UPDATE images SET sessions = sessions - 1 WHERE id = ? RETURNING sessions", row) == [(0,)]:
            db.query("DELETE FROM images WHERE id = ?", row)
            db.query("DELETE FROM image_data WHERE id = ?", row)
