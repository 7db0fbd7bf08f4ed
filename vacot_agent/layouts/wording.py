"""Every sentence that the `stock` layout puts to a model. A config can replace any of them."""

from string import Template

from pydantic import SerializerFunctionWrapHandler, ValidationInfo, field_validator, model_serializer

from vacot_agent.settings import Settings, unknown

# Stored scores, labels and batches are found by a hash of the judge's settings. These sentences are written out only
# where a config replaces them, so that work stored in format 1, which lacks them, is not paid for again.
_UNSTORED = {"close_up_label", "close_ups", "requirement", "later_lines", "tried", "amend"}


class Wording(Settings):
    reference_label: str = "This is $image:"
    current_label: str = "This is the generated image:"
    target_label: str = (
        "This is an ideal result, for your eyes only. Never mention it, nor any detail that only it shows:"
    )
    close_up_label: str = "This is a close-up from $image:"
    # Servers cache whole blocks of 16 tokens, so a shared text this long keeps the last image in the cached prefix.
    preamble: str = (
        "Look closely at each of the images above, and answer briefly, from what you can really see in them."
    )
    plan: str = (
        'An image will be made for this request: "$prompt"\n'
        "What must it keep from $image? Reply in JSON. Under `keep`, list each thing that the request takes from "
        "$image, with:\n"
        "`subject`: two or three words that name it, like 'the dog';\n"
        "`use`: 'subject' for a person, animal or object, 'scene' for a place, 'style' for the artistic style, "
        "'attribute' for one property such as a colour or a pose;\n"
        "`changed`: what the request asks to change about its looks, or '' if nothing;\n"
        "`lettering`: a logo or writing on it that must stay, or '' if none;\n"
        "`same_as`: an earlier image that shows this very same individual, or 'none'."
    )
    identity: str = (
        "Compare $source with $target in the generated image. Is it the very same one, not merely one of its kind? "
        "Pose, lighting and framing may differ. If it is missing, it does not match."
    )
    attribute: str = "Compare $source with $target in the generated image. Is it kept exactly?"
    style: str = (
        "Compare the artistic style of $source with that of the generated image: medium, palette and texture, "
        "not content. Is it the same style?"
    )
    close_ups: str = "Go by the close-ups. If one shows something else, look for it in the whole image."
    comparison_form: str = (
        "Reply in JSON: `reference` (how it looks in $images, in a few words), `generated` (how it looks in the "
        "generated image), then `match` (true or false)."
    )
    prompt: str = (
        'The request was: "$prompt"\n'
        "Does the generated image do all that it asks? Reply in JSON: `generated` (what the generated image shows, "
        "in a few words), then `match` (true or false)."
    )
    requirement: str = (
        'This was asked for: "$requirement"\n'
        "Is the generated image now as it asks? Reply in JSON: `generated` (what the generated image shows of this, "
        "in a few words), then `match` (true or false)."
    )
    later_lines: str = "The request below has several lines. Where two of them disagree, only the later one counts."
    tried: str = (
        "These commands were given to an image editor, and did not work:\n$instructions\n"
        "Do not repeat them. Say it another way, and describe the looks that are wanted."
    )
    instruction: str = (
        'The request was: "$prompt"\nThe generated image fails these checks:\n$failures\n'
        "Write one short command for an image editor that fixes these faults and nothing else, like 'Replace the cat "
        "with the cat in image_1'. Reply in JSON: `instruction`."
    )
    amend: str = (
        'An image must pass these checks:\n$checks\nA person now asks: "$instruction"\n'
        "Reply in JSON, with one word for each check: 'unaffected' if the image can do as they ask and still pass it, "
        "'changed' if they ask for a change that would fail it, 'removed' if its subject is to be taken out or "
        "replaced. Most checks are unaffected."
    )

    @field_validator("*")
    @classmethod
    def _check_placeholders(cls, text: str, info: ValidationInfo) -> str:
        known = Template(cls.model_fields[str(info.field_name)].default).get_identifiers()
        for name in Template(text).get_identifiers():
            if name not in known:
                raise ValueError(unknown("placeholder", name, known or ["none"]))
        return text

    @model_serializer(mode="wrap")
    def _stored(self, dump: SerializerFunctionWrapHandler) -> dict[str, str]:
        usual = {name: Wording.model_fields[name].default for name in _UNSTORED}
        return {name: text for name, text in dump(self).items() if text != usual.get(name)}

    def fill(self, name: str, **values: str) -> str:
        return Template(getattr(self, name)).safe_substitute(values)
