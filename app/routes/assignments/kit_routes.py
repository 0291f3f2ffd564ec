"""Downloading the starter kit, and the description of the files that clients should upload."""

from fastapi import APIRouter, Response

from app.features.assignments.kit import build_starter_kit
from app.features.assignments.layout import Layout, build_layout
from app.web.parameters import BaseUrl, CurrentSpec
from app.web.rendering import build_download_response
from app.web.visibility import VisibleSpec

api = APIRouter(tags=["assignments"])
pages = APIRouter()


@api.get("/assignments/{slug}/layout")
def read_layout(spec: CurrentSpec) -> Layout:
    """Describe which files to upload."""
    return build_layout(spec)


@pages.get("/assignments/{slug}/kit.zip")
def download_kit(spec: VisibleSpec, base_url: BaseUrl) -> Response:
    return build_download_response(f"{spec.slug}-kit.zip", build_starter_kit(spec, base_url))
