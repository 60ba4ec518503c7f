"""An app that speaks OpenEnv's protocol, as that package cannot be installed beside the others. It counts to 3."""

from fastapi import FastAPI, WebSocket

app = FastAPI()


@app.get("/schema")
def schema():
    return {"action": {"title": "Add", "properties": {"text": {"type": "string"}}, "required": ["text"]}}


@app.websocket("/ws")
async def session(socket: WebSocket):
    await socket.accept()
    count = 0
    while (message := await socket.receive_json())["type"] != "close":
        count += len(message["data"].get("text", ""))
        step = {
            "observation": {"text": f"At {count}.", "metadata": {"key": 1}},
            "reward": count == 3,
            "done": count >= 3,
        }
        await socket.send_json({"type": "observation", "data": step})
    await socket.close()
