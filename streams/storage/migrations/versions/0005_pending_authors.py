"""Record the author of an upload that has no case yet, so that `forget` can find it."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("blob_uses", sa.Column("did", sa.Text()))
