"""Serve a model over HTTP on the loopback interface.

    pip install ".[server]"
    python examples/server.py [MODEL] [--port 8000]
    curl localhost:8000/recommend --json '{"user": 7, "at": "now", "recent": [{"poi": 17}]}'

Without MODEL, a model is fitted on simulated data. The server does not authenticate `user`, so run
it behind your application. Updates are not persisted: store the check-ins too, and refit nightly.
An invalid request gets status 400 or 422, and a body larger than 1 MiB gets status 413.
"""

import argparse

import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field, StrictInt
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import lbsn_pyg
from lbsn_pyg.datasets import simulate_city

MAX_BODY_BYTES = 2**20
MAX_STRING_LENGTH = 1000

type Id = StrictInt | str  # A plain `int` would convert `true` to the id 1.


class RequestModel(BaseModel):
    """Base class that rejects unknown fields, non-finite numbers and invalid strings."""

    # With a length limit, pydantic encodes each string as UTF-8, which rejects lone surrogates.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_max_length=MAX_STRING_LENGTH)


class Visit(RequestModel):
    poi: Id
    time: str | None = None


class CheckIn(Visit):
    user: Id


class Query(RequestModel):
    user: Id
    at: StrictInt | str | None = None
    recent: list[Visit] = Field([], max_length=1000)
    near: tuple[float, float] | None = None
    k: int = Field(10, le=100)
    new_only: bool = False
    max_per_category: int | None = None


def create_app(model):
    """Return an application that serves `model`. The model is thread-safe, so it needs no lock."""
    app = FastAPI()
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)

    @app.post("/recommend")
    def recommend_pois(query: Query):
        options = query.model_dump(exclude={"user", "recent"})
        recent = [{"user": query.user, **visit.model_dump()} for visit in query.recent]
        table = model.recommend(query.user, recent=recent or None, **options)
        return Response(table.to_json(orient="records"), media_type="application/json")

    @app.post("/checkins")
    def add_checkins(checkins: list[CheckIn]):
        model.update([checkin.model_dump() for checkin in checkins])
        return {"stored": len(model.lbsn.checkins)}

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request, error):
        # The default handler echoes the invalid input, which may not be serializable as JSON.
        detail = [{key: item[key] for key in ("type", "loc", "msg")} for item in error.errors()]
        return JSONResponse({"detail": detail}, status_code=422)

    @app.exception_handler(lbsn_pyg.InputError)
    def handle_input_error(request, error):
        return JSONResponse({"detail": str(error)}, status_code=422)

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    model = lbsn_pyg.load(args.model) if args.model else lbsn_pyg.fit(simulate_city())
    uvicorn.run(create_app(model), host="127.0.0.1", port=args.port, access_log=False)
