"""The database tables. Importing this package registers all of them in `metadata`."""

from app.core.database import Base
from app.models import (  # noqa: F401
    accounts,
    assignments,
    audit,
    autograders,
    changes,
    course,
    forms,
    grades,
    grading,
    jobs,
    review,
    submissions,
)

metadata = Base.metadata
