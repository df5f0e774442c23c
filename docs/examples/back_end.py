"""A web back end that calls one hosted MCP server for each of its users, from any number of processes.

    pip install 'sansmcp[redis]' fastapi gunicorn uvicorn-worker
    export MCP_URL=https://mcp.example.com/mcp REDIS_URL=redis://localhost:6379/0 APP_URL=http://127.0.0.1:8000
    gunicorn back_end:app --preload --workers 4 --worker-class uvicorn_worker.UvicornWorker

Open /sign-in, then POST a tool's arguments to /tools/NAME. If the answer is 202, the tool has questions: POST the
answers to the address in `answer_at`. All that lasts between two requests is in Redis, so any worker can take any.
"""

import json
import os
import secrets
from contextlib import aclosing, asynccontextmanager
from hashlib import sha256
from typing import Annotated, Any

from fastapi import Cookie, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse
from redis.asyncio import Redis, RedisError

from sansmcp import AuthError, Identities, InputRequiredError, MCPError, OAuth, types
from sansmcp.oauth.redis import AsyncRedisStore

MCP_URL, REDIS_URL, APP_URL = (os.environ[name] for name in ("MCP_URL", "REDIS_URL", "APP_URL"))
FORM_LIFE = 600  # seconds
FORMS = types.ElicitationCapability(form=types.FormElicitationCapability())

# None of these connects before its first use, so they can be made before gunicorn forks.
store = AsyncRedisStore(REDIS_URL)
auth = OAuth(store=store, redirect_uri=f"{APP_URL}/callback", client_name="Example back end")
users = Identities(MCP_URL, auth=auth, elicitation_capabilities=FORMS)
forms = Redis.from_url(REDIS_URL, socket_timeout=2, socket_connect_timeout=2)


@asynccontextmanager
async def lifespan(_):
    async with aclosing(store), aclosing(forms), users:  # the users close first, as they may have a token to save
        yield


app = FastAPI(lifespan=lifespan)


def current_user(session: Annotated[str, Cookie()] = "") -> str:
    """Each browser is a user here. Put your own login in its place."""
    if not session:
        raise HTTPException(401, {"sign_in_at": "/sign-in"})
    return sha256(session.encode()).hexdigest()  # the name goes into Redis's keys, where no secret belongs


User = Annotated[str, Depends(current_user)]


@app.get("/sign-in")
async def sign_in(session: Annotated[str, Cookie()] = ""):
    session = session or secrets.token_urlsafe()
    response = RedirectResponse(await auth.for_user(current_user(session)).begin_sign_in(MCP_URL))
    response.set_cookie("session", session, httponly=True, samesite="lax", secure=APP_URL.startswith("https:"))
    return response


@app.get("/callback")
async def callback(request: Request, user: User):
    return {"signed_in_to": await auth.for_user(user).finish_sign_in(str(request.url))}


@app.post("/sign-out")
async def sign_out(user: User):
    await users.for_user(user).aclose()  # first, as ending their session takes their token
    try:
        return {"revoked": await auth.for_user(user).revoke(MCP_URL)}
    except AuthError:  # the provider is down, or cannot revoke
        await auth.for_user(user).forget(MCP_URL)
        return {"revoked": False}


@app.post("/tools/{name}")
async def call_tool(name: str, arguments: dict[str, Any], user: User):
    return await call(user, {"name": name, "arguments": arguments})


@app.post("/forms/{form_id}")
async def answer_form(form_id: str, answers: dict[str, dict[str, Any]], user: User):
    key = f"form:{user}:{form_id}"
    saved = await forms.getdel(key)  # in one command, so that a double click runs the tool once
    if saved is None:
        raise HTTPException(404, "This form is answered, too old, or not yours")
    responses = {question: {"action": "accept", "content": content} for question, content in answers.items()}
    try:
        return await call(user, json.loads(saved), responses)
    except MCPError as error:
        if not error.may_have_run:  # as when a sign-in is needed first
            await forms.set(key, saved, ex=FORM_LIFE)
        raise


async def call(user, tool_call, responses=None):
    try:
        result = await users.for_user(user).call_tool(**tool_call, input_responses=responses, answer_inputs=False)
    except InputRequiredError as asked:
        form_id, saved = secrets.token_urlsafe(), {**tool_call, "request_state": asked.data.get("requestState")}
        await forms.set(f"form:{user}:{form_id}", json.dumps(saved), ex=FORM_LIFE)
        questions = {key: request["params"] for key, request in asked.data.get("inputRequests", {}).items()}
        return JSONResponse({"questions": questions, "answer_at": f"/forms/{form_id}"}, 202)
    return result.to_wire()


@app.exception_handler(MCPError)
async def explain(_, error):
    if isinstance(error, AuthError) and error.needs == "sign-in":
        return JSONResponse({"detail": {"error": error.message, "sign_in_at": "/sign-in"}}, 401)
    return JSONResponse({"detail": {"error": error.message, "may_have_run": error.may_have_run}}, 502)


@app.exception_handler(RedisError)
async def explain_lost_forms(_, error):
    return JSONResponse({"detail": {"error": f"Redis, which keeps the forms, cannot be used: {error}"}}, 502)


@app.middleware("http")
async def name_the_worker(request, call_next):
    """So that you can watch one sign-in pass from process to process."""
    response = await call_next(request)
    response.headers["x-worker"] = str(os.getpid())
    return response
