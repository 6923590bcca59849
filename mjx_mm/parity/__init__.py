"""Do two engines, or a recording and a model, agree?"""
