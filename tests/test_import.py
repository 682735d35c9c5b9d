def test_importing_loads_no_framework_and_no_extra(run_python):
    loaded = run_python(
        """
        import sys, simlog
        [getattr(simlog, name) for name in simlog.__all__]
        print(*sys.modules)
        """
    )
    heavy = """
        jax torch tensorflow tensorboard phi xarray zarr h5py fsspec dask matplotlib
        pandas ml_dtypes
    """
    assert set(heavy.split()) & set(loaded.split()) == set()
