"""Other tools' formats: conversion, and the xarray engine."""

__all__: list[str] = []
