"""Supports AMD GPUs through the files of the amdgpu and KFD kernel drivers."""
