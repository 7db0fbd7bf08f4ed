generator:
  kind: openai
  model: some-model
  base_url: http://127.0.0.1:42171/v1
  api_key_env: null
  timeout: 300.0
  retries: 0
  retry_wait: 0.0
  image_name: image $n
  max_side: 1536
  extra_body: {}
  quality: null
  send_seed: null
reasoner:
  kind: openai
  model: some-model
  base_url: http://127.0.0.1:42171/v1
  api_key_env: null
  timeout: 300.0
  retries: 0
  retry_wait: 0.0
  extra_body: {}
  layout:
    name: stock
    version: 1
    wording:
      reference_label: 'This is $image:'
      current_label: 'This is the generated image:'
      target_label: 'This is an ideal result, for your eyes only. Never mention it,
        nor any detail that only it shows:'
      preamble: Look closely at each of the images above, and answer briefly, from
        what you can really see in them.
      plan: 'An image will be made for this request: "$prompt"

        What must it keep from $image? Reply in JSON. Under `keep`, list each thing
        that the request takes from $image, with:

        `subject`: two or three words that name it, like ''the dog'';

        `use`: ''subject'' for a person, animal or object, ''scene'' for a place,
        ''style'' for the artistic style, ''attribute'' for one property such as a
        colour or a pose;

        `changed`: what the request asks to change about its looks, or '''' if nothing;

        `lettering`: a logo or writing on it that must stay, or '''' if none;

        `same_as`: an earlier image that shows this very same individual, or ''none''.'
      identity: Compare $source with $target in the generated image. Is it the very
        same one, not merely one of its kind? Pose, lighting and framing may differ.
        If it is missing, it does not match.
      attribute: Compare $source with $target in the generated image. Is it kept exactly?
      style: 'Compare the artistic style of $source with that of the generated image:
        medium, palette and texture, not content. Is it the same style?'
      comparison_form: 'Reply in JSON: `reference` (how it looks in $images, in a
        few words), `generated` (how it looks in the generated image), then `match`
        (true or false).'
      prompt: 'The request was: "$prompt"

        Does the generated image do all that it asks? Reply in JSON: `generated` (what
        the generated image shows, in a few words), then `match` (true or false).'
      instruction: 'The request was: "$prompt"

        The generated image fails these checks:

        $failures

        Write one short command for an image editor that fixes these faults and nothing
        else, like ''Replace the cat with the cat in image_1''. Reply in JSON: `instruction`.'
  max_tokens: 1024
  temperature: 0.0
  logprobs: true
  structured_output: true
  reasks: 2
  concurrency: 8
  max_side: 1024
loop:
  plan: true
  max_edits: 1
  candidates: 1
  keep: best
  verify: null
  review: false
runs: runs
