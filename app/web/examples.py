"""Examples for the API's schema. A field name has the same meaning everywhere, so it has one example."""

from typing import Any

type Schema = dict[str, Any]

EXAMPLE_TIMESTAMP = "2030-03-14T17:00:00Z"
EXAMPLES: dict[str, object] = {
    "id": 42,
    "submission_id": 42,
    "user_id": 7,
    "duplicate_id": 8,
    "url": "https://grader.example.edu/submissions/42",
    "sign_in_url": "https://grader.example.edu/sign-in/SECRET",
    "token": "SECRET",
    "email": "student1@example.edu",
    "emails": ["student1@example.edu"],
    "student": "student1@example.edu",
    "student_id": "A00000001",
    "login": "student1",
    "section": "A01",
    "alias": "Quick Otter",
    "reason": "Agreed in office hours",
    "submitted_at": EXAMPLE_TIMESTAMP,
    "status": "done",
    "time_zone": "America/Los_Angeles",
    "device": "NVIDIA H100",
    "time_ms": 3.2,
    "kernel_ms": 3.2,
    "host_ms": 0,
    "samples_ms": [3.2, 3.19, 3.21],
    "under_ms": 5,
    "points": 95,
    "rank": 3,
    "out_of": 120,
    "passed": True,
    "multiples": [1.5, 4],
    "issuer": "https://login.example.edu",
    "wait": 30,
}
EXAMPLE_BY_JSON_TYPE: dict[str, object] = {
    "string": "text",
    "integer": 1,
    "number": 1.5,
    "boolean": False,
    "null": None,
}
JSON_TYPES = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
}
MAX_DEPTH = 8


def add_example(name: str, schema: Schema, examples: dict[str, object]) -> None:
    """Add `examples[name]` to `schema`, unless `schema` has its own example or a different type."""
    if name in examples and not schema.keys() & {"examples", "const"}:
        example = examples[name]
        for choice in schema.get("anyOf", [schema]):
            if choice.get("type") in JSON_TYPES[type(example)] and example in choice.get("enum", [example]):
                schema["examples"] = [example]


def build_example(schema: Schema, models: dict[str, Schema], depth: int = 0) -> object:
    """Build an example value for `schema` from the examples of its properties and items."""
    for key in ("examples", "enum"):
        if schema.get(key):
            return schema[key][0]
    for key in ("const", "default"):
        if schema.get(key) not in (None, []):
            return schema[key]
    if "$ref" in schema:
        return build_example(models[get_model_name(schema)], models, depth + 1)
    if choices := schema.get("anyOf"):
        is_optional_scalar = {"type": "null"} in choices and "$ref" not in choices[0]
        return None if is_optional_scalar else build_example(choices[0], models, depth)
    if schema.get("type") == "array":
        items = schema.get("prefixItems") or ([schema["items"]] if depth < MAX_DEPTH else [])
        return [build_example(item, models, depth) for item in items]
    if schema.get("type", "object") == "object":
        return {
            name: build_example(field, models, depth) for name, field in schema.get("properties", {}).items()
        }
    return EXAMPLE_TIMESTAMP if schema.get("format") == "date-time" else EXAMPLE_BY_JSON_TYPE[schema["type"]]


def get_model_name(schema: Schema) -> str:
    return str(schema["$ref"]).rpartition("/")[2]
