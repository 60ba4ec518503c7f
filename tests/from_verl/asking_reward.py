"""A reward function that asks a generative reward model, as one written for verl does."""

import aiohttp


async def compute_score(
    data_source, solution_str, ground_truth, extra_info, reward_router_address, reward_model_tokenizer
):
    request = {"messages": [{"role": "user", "content": solution_str}], "max_tokens": 4}
    url = f"http://{reward_router_address}/v1/chat/completions"
    async with aiohttp.ClientSession() as session, session.post(url, json=request, raise_for_status=True) as response:
        reply = (await response.json(content_type=None))["choices"][0]["message"]["content"]
    return len(reward_model_tokenizer.encode(reply))
