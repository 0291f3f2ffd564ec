"""Parameter types that routes of every feature use."""

from typing import Annotated

from fastapi import Depends, Path, Request

from app.core.context import AppContext
from app.core.database import MAX_ID
from reference.spec import Spec


async def get_app_context(request: Request) -> AppContext:
    site: AppContext = request.app.state.site
    return site


CurrentContext = Annotated[AppContext, Depends(get_app_context)]


async def get_spec(site: CurrentContext, slug: str) -> Spec:
    return site.get_spec(slug)


async def get_base_url(site: CurrentContext, request: Request) -> str:
    return site.settings.public_url or str(request.base_url).rstrip("/")


CurrentSpec = Annotated[Spec, Depends(get_spec)]
BaseUrl = Annotated[str, Depends(get_base_url)]
RowId = Annotated[int, Path(ge=0, le=MAX_ID)]
