"""The web app: pages that the server renders, over the same service as the API."""

from fastapi import APIRouter

from vacot_agent.serve.app import batches, pages

router = APIRouter(include_in_schema=False)
router.include_router(pages.router)
router.include_router(batches.router)
