"""What the pipeline computes and draws. Needs the `pipeline` extra."""

import sys

# jsonschema, which the config check and nbformat import, would load this optional checker of IRIs if it could. That
# builds a grammar for over a second in every process, and no schema here has an IRI.
sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
