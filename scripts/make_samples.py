"""Write small made-up files for one of the guides into the working folder."""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
import zarr


def new(name: str) -> Path:
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def photos(rng: np.random.Generator) -> None:
    """Write noisy JPEGs of two colours. One was cut short."""
    from PIL import Image

    Path("photos").mkdir()
    for split, count in {"train": 24, "val": 4}.items():
        for name, colour in {"forest": (40, 120, 50), "sea": (30, 80, 160)}.items():
            for number in range(count):
                pixels = (colour + rng.integers(-30, 30, (12, 16, 3))).astype("uint8")
                picture = Image.fromarray(pixels).resize(rng.integers(260, 400, 2).tolist())
                picture.save(new(f"photos/{split}/{name}/{number}.jpg"))
    new("photos/train/sea/cut.jpg").write_bytes(Path("photos/train/sea/0.jpg").read_bytes()[:900])


def streets(rng: np.random.Generator) -> None:
    """Write pictures of sky, road and a car, their masks, and a table of their paths."""
    from PIL import Image

    Path("streets").mkdir()
    colours = np.array([(130, 180, 230), (80, 80, 80), (200, 40, 40)], "uint8")
    rows = ["image_path,mask_path,city"]
    for number in range(40):
        mask = np.zeros(rng.integers(260, 400, 2), "uint8")
        horizon, left = rng.integers(80, 160, 2)
        mask[horizon:] = 1
        mask[horizon : horizon + 50, left : left + 90] = 2
        Image.fromarray(colours[mask]).save(new(f"streets/images/{number}.jpg"))
        if number == 7:
            mask[mask == 2] = 3  # The mistake that the guide corrects.
        Image.fromarray(mask).save(new(f"streets/masks/{number}.png"))
        rows.append(f"images/{number}.jpg,masks/{number}.png,city{number // 4}")
    new("streets/index.csv").write_text("\n".join(rows) + "\n")


def save_tokenizer(words: list[str], path: str) -> None:
    """Write a tokenizer that has one id for each word."""
    import tokenizers

    ids = {word: number for number, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(new(path)))


def corpus(rng: np.random.Generator) -> None:
    """Write two corpora of compressed JSON Lines, with duplicates and one broken line."""
    Path("corpus").mkdir()
    words = {"web": ["the", "cat", "sat", "on", "a", "mat"], "code": ["if", "x", "else", "pass"]}
    for name, own in words.items():
        repeated = [" ".join(rng.choice(own, 100)) for _ in range(10)]
        for shard in range(3):
            texts = [" ".join(rng.choice(own, length)) for length in rng.integers(5, 400, 90)]
            rows = ({"id": number, "text": text} for number, text in enumerate(texts + repeated))
            lines = [json.dumps(row) for row in rows]
            if (name, shard) == ("web", 1):
                lines[41] = lines[41][:25]
            data = gzip.compress("\n".join(lines).encode())
            new(f"corpus/{name}/{shard}.jsonl.gz").write_bytes(data)
    save_tokenizer(["<eos>", *words["web"], *words["code"]], "corpus/tokenizer.json")


def chats(rng: np.random.Generator) -> None:
    """Write conversations about sums as JSON Lines, and a tokenizer with a chat template."""
    Path("chats").mkdir()
    lines = []
    for _ in range(200):
        messages = []
        for a, b in rng.integers(10, size=(rng.integers(1, 6), 2)):
            messages.append({"role": "user", "content": f"What is {a} + {b} ?"})
            messages.append({"role": "assistant", "content": f"It is {a + b}"})
        lines.append(json.dumps({"messages": messages}))
    new("chats/sums.jsonl").write_text("\n".join(lines) + "\n")
    marks = ["<|pad|>", "<|user|>", "<|assistant|>", "<|end|>"]
    words = ["What", "It", "is", "+", "?", *map(str, range(19))]
    save_tokenizer(marks + words, "chats/tokenizer/tokenizer.json")
    template = (
        "{% for message in messages %}<|{{ message.role }}|> "
        "{% if message.role == 'assistant' %}"
        "{% generation %}{{ message.content }} <|end|>{% endgeneration %} "
        "{% else %}{{ message.content }} <|end|> {% endif %}{% endfor %}"
    )
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": "<|pad|>",
        "chat_template": template,
    }
    new("chats/tokenizer/tokenizer_config.json").write_text(json.dumps(config))


def trips(rng: np.random.Generator) -> None:
    """Write three months of taxi trips as Parquet, with nulls in two columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    Path("trips").mkdir()
    count = 1000
    for month in ("01", "02", "03"):
        km = rng.gamma(2, 2, count)
        columns = {
            "driver": [f"driver{number}" for number in rng.integers(100, size=count)],
            "km": pa.array(km, mask=np.arange(count) % 20 == 2),
            "passengers": pa.array(rng.integers(1, 5, count), mask=np.arange(count) % 10 == 1),
            "fare": (3 + 2 * km + rng.random(count)).round(2),
        }
        pq.write_table(pa.table(columns), f"trips/{month}.parquet")


def clips(rng: np.random.Generator) -> None:
    """Write low and high tones, and a table of them. One clip is not a sound file."""
    import soundfile

    Path("clips").mkdir()
    rows = ["file,speaker,label"]
    for number in range(60):
        label, pitch = [("low", 220), ("high", 880)][number % 2]
        seconds = np.arange(rng.integers(4000, 16000)) / 16000
        soundfile.write(f"clips/{number}.flac", 0.5 * np.sin(2 * np.pi * pitch * seconds), 16000)
        rows.append(f"{number}.flac,speaker{number // 3},{label}")
    new("clips/7.flac").write_text("404 Not Found")
    new("clips/clips.csv").write_text("\n".join(rows) + "\n")


def scene(rng: np.random.Generator) -> None:
    """Write a chunked picture of three bands, and a label for each pixel."""
    group = zarr.create_group("scene.zarr")
    pixels = rng.integers(256, size=(3, 70, 90), dtype="uint8").repeat(10, 1).repeat(10, 2)
    labels = (pixels[0] > 127).astype("uint8")
    group.create_array("image", data=pixels, chunks=(3, 256, 256), dimension_names=["c", "y", "x"])
    group.create_array("labels", data=labels, chunks=(256, 256), dimension_names=["y", "x"])


def sensors(rng: np.random.Generator) -> None:
    """Write hourly readings of four sensors, with a daily cycle."""
    hours = np.arange(10_000)[:, None]
    readings = np.sin(2 * np.pi * hours / 24) + rng.normal(0, 0.1, (len(hours), 4))
    np.save("sensors.npy", readings.astype("float32"))


def main() -> None:
    samples = (photos, streets, corpus, chats, trips, clips, scene, sensors)
    makers = {maker.__name__: maker for maker in samples}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    try:
        makers[parser.parse_args().name](np.random.default_rng(0))
    except FileExistsError as error:
        parser.exit(1, f"{error}. Run this in an empty folder.\n")


if __name__ == "__main__":
    main()
