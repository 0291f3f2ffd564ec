"""The API router and the page router for accounts."""

from fastapi import APIRouter

from app.routes.accounts import own_account, sign_in_pages, staff_api, staff_pages

api = APIRouter()
api.include_router(own_account.api)
api.include_router(staff_api.router)

pages = APIRouter()
pages.include_router(sign_in_pages.router)
pages.include_router(own_account.pages)
pages.include_router(staff_pages.router)
