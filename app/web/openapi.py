"""The API's schema, and a reference page for it that needs no script and no other host."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response

from app.web.examples import EXAMPLES, Schema, add_example, build_example, get_model_name
from app.web.parameters import BaseUrl
from app.web.rendering import render_page

DESCRIPTION = (
    "Send a token as `Authorization: Bearer TOKEN`. Lists come newest first, as `items` and `next_before`. "
    "Every error is a `Failure`, and a rejected request stores nothing."
)
JSON = "application/json"
# Pydantic prefixes the module path where two classes have the same name. Generated clients use these names.
PUBLISHED_SCHEMA_NAMES = {
    "app__operations__reports__sheet__Score": "app__reports__sheet__Score",
    "app__operations__review__checklist__Step": "app__review__checklist__Step",
    "app__operations__review__preview__Score": "app__review__preview__Score",
    "app__operations__roster__planning__Step": "app__accounts__roster__Step",
}
FIRST_TAGS = ("submissions", "leaderboard", "assignments")

pages = APIRouter()


def iter_operations(schema: Schema) -> Iterator[Schema]:
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            yield operation | {"method": method.upper(), "path": path}


def add_examples(schema: Schema, slug: str) -> None:
    examples = EXAMPLES | {"slug": slug, "assignment": slug}
    models = schema["components"]["schemas"]
    for model in models.values():
        for name, field in model.get("properties", {}).items():
            add_example(name, field, examples)
    for operation in iter_operations(schema):
        for parameter in operation.get("parameters", ()):
            add_example(parameter["name"], parameter["schema"], examples)
        for status, response in operation["responses"].items():
            # FastAPI gives errors the media type of the route's successful response.
            if status.endswith("XX"):
                response["content"] = {JSON: {"schema": {"$ref": "#/components/schemas/Failure"}}}
        for message in (operation.get("requestBody", {}), *operation["responses"].values()):
            if (content := message.get("content", {}).get(JSON)) and content.get("schema"):
                content["example"] = build_example(content["schema"], models)


def pin_schema_names(schema: Schema) -> Schema:
    """Keep the names of the API's schemas independent of the modules that define them."""
    document = json.dumps(schema)
    for generated_name, published_name in PUBLISHED_SCHEMA_NAMES.items():
        document = document.replace(generated_name, published_name)
    pinned: Schema = json.loads(document)
    return pinned


class DocumentedFastAPI(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            self.openapi_schema = pin_schema_names(super().openapi())
            add_examples(self.openapi_schema, next(iter(self.state.site.specs)))
        return super().openapi()


def get_content_schema(content: Schema) -> Schema:
    """Return the schema of a body or, for an event stream, of each event's data."""
    event = content.get("itemSchema", {}).get("properties", {}).get("data", {})
    schema: Schema = event.get("contentSchema") or content.get("schema", {})
    return schema


@pages.get("/api/v1/docs")
def show_api(request: Request, base_url: BaseUrl) -> Response:
    schema = request.app.openapi()
    groups: dict[str, list[Schema]] = defaultdict(list, {tag: [] for tag in FIRST_TAGS})
    for operation in iter_operations(schema):
        groups[operation.get("tags", ["other"])[0]].append(operation)
    return render_page(
        request,
        "api/reference.html",
        base_url=base_url,
        info=schema["info"],
        groups=groups,
        models=schema["components"]["schemas"],
        get_model_name=get_model_name,
        get_content_schema=get_content_schema,
        format_json=lambda value, indent=None: json.dumps(value, indent=indent, ensure_ascii=False),
    )
