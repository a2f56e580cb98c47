"""What the routes' schemas share."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from hfystore.settings import LONGEST_QUERY

Query = Annotated[str, Field(min_length=1, max_length=LONGEST_QUERY)]
Where = Annotated[dict[str, Any] | None, Field(description="A filter in the Mongo convention.")]


class Body(BaseModel):
    """A field that we do not know might change the result, so it is refused."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: Problem
